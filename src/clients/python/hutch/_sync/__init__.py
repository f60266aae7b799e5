"""The blocking API. All but `runtime` is generated from `_async`."""
