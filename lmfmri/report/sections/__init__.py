"""The report's sections, which put tables and figures on the page."""
