/* Preloaded into the tests' jobs. A rank that waits in MPI calls sched_yield in a loop, which
   still takes its share of a core from the other tests. Sleeping leaves it to them. */
#include <unistd.h>

int sched_yield(void) { return usleep(50); }
