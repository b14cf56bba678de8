"""The labelling page: one front end, in `static/`, for the browser and for notebooks."""
