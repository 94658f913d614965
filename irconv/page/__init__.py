"""The HTML report: one page that needs no script, and nothing from outside."""
