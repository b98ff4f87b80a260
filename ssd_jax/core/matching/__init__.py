"""Matchers: which object each prior answers for."""
