"""Lesson and plan screens for learners."""
