#: The same file serves all three operators. It leaves out the patients' income.
STUDY = """version = 1
title = "Kidney function and survival"
clients = ["analyst"]
owners = ["clinic", "lab"]
players = ["clinic", "lab", "helper"]
recipients = ["clinic"]
methods = ["describe", "query", "fit", "survival"]
min_count = 10
until = 2999-12-31

[tables]
"patients.csv" = ["mrn", "age", "arm", "weight", "rare", "days", "died", "remark"]
"visits.csv" = ["mrn", "kind", "cost"]
"""
