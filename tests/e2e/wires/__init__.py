"""The ways in other than Responses over HTTP."""
