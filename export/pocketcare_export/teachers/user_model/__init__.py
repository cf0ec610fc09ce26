"""Adapt a pretrained user model as a teacher."""
