// Numbers the groups of a single-pass kernel in the order in which they start.
//
// A group that waits only for lower numbers then waits only for groups that are running or have finished.
#ifndef TICKET_H
#define TICKET_H

DEVICE u32 take_ticket(GLOBAL u32* counter, SHARED_PTR u32* slot) {
    if (local_id(0) == 0) *slot = atomic_add(counter, 1u);
    group_barrier();
    return *slot;
}

#endif
