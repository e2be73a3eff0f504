/* The timer thread, which expires what is idle. */
#pragma once

struct timer;

/* Calls task about once a second, with no lock held. */
struct timer *timer_start(void (*task)(void *data), void *data);

/* Ends the thread, and frees timer. */
void timer_stop(struct timer *timer);
