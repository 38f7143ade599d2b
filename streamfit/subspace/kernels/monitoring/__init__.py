"""The compiled state of `ProcessMonitor`. docs/monitoring.md describes the method."""
