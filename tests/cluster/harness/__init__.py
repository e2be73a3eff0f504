"""What the cluster's tests need besides tests/e2e/support."""
