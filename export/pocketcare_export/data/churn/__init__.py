"""Convert an app event log to activity features labeled with the time to churn."""
