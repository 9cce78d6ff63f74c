"""One class per kind of cost. Each can shortlist the cheapest columns for a block of rows."""
