"""Several users do seeded random things to one daemon, while its processes are killed at random.

    run         rounds of users, with an audit of the host after each
    life        what a user does next
    operations  what a user may do, and what must come of it
    web, guest  the same for the network, and how a guest is read back
    user        one client: makes calls, and judges their errors
    inquiry     looks at what became of a call that was cut off
    model       what a user knows
    door        the way to the daemon; another front end needs only another of these
    killer      the kills, and the record of them that is the only excuse for an error
    audit       leaks, and growth

The seed fixes each user's choices, but not the timing, so a run does not repeat exactly.
"""
