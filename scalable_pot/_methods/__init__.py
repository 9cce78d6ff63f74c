"""The methods: each decides which pass runs next and folds its summaries."""
