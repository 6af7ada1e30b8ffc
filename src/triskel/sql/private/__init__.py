"""Answers that are differentially private for each person, planned with the SQL planner.

Two sets of tables are neighbours if one has all the rows of one more person, at every owner.

| Step | Module | What it makes sure of |
|---|---|---|
| Read | `files.mended` | No row causes a failure or changes a size |
| Select | `people` | Each row is one person's, and is made from that person's rows alone |
| Group | `cells` | The groups follow from the codebooks |
| Add up | `figures`, `tallies` | One person moves each total by a known most, its sensitivity |
| Add noise | `calibration`, `execution` | Two players each add enough for that sensitivity |
| Estimate | `figures`, `releases`, `intervals` | All else is worked out from noisy totals |
"""
