"""Tables in and out, saved models and atomic writes."""
