"""Every example, as `rejoinder demo` serves them."""

from rejoinder.examples.claim import claim
from rejoinder.examples.debate import debate
from rejoinder.examples.delivery import delivery
from rejoinder.examples.panel import panel
from rejoinder.examples.refund import refund
from rejoinder.examples.research import research
from rejoinder.examples.slogan import slogan
from rejoinder.examples.support_desk import support

agents = [delivery, refund, claim, support, slogan, panel, debate, research]
