"""Results as figures, for the web app and the reports alike.

A figure is plotly's JSON as plain lists and dicts, since importing plotly itself takes longer than an estimate. Its
colours are CSS variables, which the page resolves for its theme.
"""
