"""Durable jobs that analyse studies and deliver results."""
