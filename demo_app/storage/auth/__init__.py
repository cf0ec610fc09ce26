"""Authentication: the supervisor PIN and the patient list passcode."""
