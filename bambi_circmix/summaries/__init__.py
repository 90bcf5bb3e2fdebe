"""Tables and draws that summarize a fit."""
