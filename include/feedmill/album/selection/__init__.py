"""Chooses the records that a holdout or ``drop_duplicates`` leaves out, before any is rendered."""
