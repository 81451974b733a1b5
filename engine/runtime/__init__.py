"""Running workflow code against a journal. Each module imports only those listed before it.

    events, result   what a run reports
    scheduler        tasks that run at once, and knowing when none of them can go on
    catalog          the definitions at hand, by name and version
    threads          threads for sync steps, shared fairly between runs
    environment      what all the code of one run shares
    frames           where a `ctx` call is recorded, and how a replay finds it again
    blame            which records to undo when a failure ends a turn
    redaction        emptying deleted messages in a step's arguments
    steps, speech    effects; and messages to the client and the transcript
    progress         steps that save their progress as they go
    waits, asks      pausing until something outside the run happens; a request is one such wait
    wakeups          the other two waits: a timer, and an event
    calls, races     sub-workflows and `gather`; `race`
    turns            the calls of the top workflow
    run              restore, accept, finish: what a host drives

Nothing here imports `Workflow` or `Context`. What it needs of a workflow is `frames.Definition`.
"""
