"""The executor code of the feature stages: functions from Arrow arrays to Arrow arrays."""
