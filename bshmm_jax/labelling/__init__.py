"""All that serves a person who labels: the loop, its log of answers, its stores and its page."""
