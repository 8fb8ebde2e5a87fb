"""Why a model put one class ahead of the next."""
