"""Subscription, backpressure, errors and clean-up, written once for all operators."""
