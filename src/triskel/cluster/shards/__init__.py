"""A party's shards: processes that take some rows of one run each, and end with it.

    worker ── placer ── Ray, or fork      names, addresses and certificates; nothing private
       ║
    shard i ══ shard i of each other party      mutual TLS, between throwaway certificates

`crew` is the worker's side, `placer` starts the processes, and `shard` is what they run.
`compiler/sharding.py` says which work they take.
"""
