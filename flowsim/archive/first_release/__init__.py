"""Migrations for archives that flowsim 0.1.0 stored. Nothing here serves a config that a user runs today."""

RELEASE = "0.1.0"
