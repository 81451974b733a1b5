"""Small, complete apps. `rejoinder demo` serves them all; `rejoinder serve FILE` serves one."""
