"""The API for asyncio. The build makes the blocking one from it: see backend/hutch_package.py."""
