"""List the learners whom a supervisor should call."""
