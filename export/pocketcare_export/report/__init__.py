"""Generate the model report that a programme reviews before deployment.

Reports are shared by email, so every statistic describes at least 10 people (k-anonymity).
"""
