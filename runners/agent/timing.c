#include "timing.h"

#include "channel.h"
#include "turns.h"

#define SECOND_NS INT64_C(1000000000)
#define WINDOW_NS (SECOND_NS / 10)
#define LEAD_IN_NS (SECOND_NS / 200)
#define REPORT_EVERY_NS (2 * SECOND_NS)
#define FEWEST_RUNS 3
#define NO_LIMIT INT64_MAX

static const Job *job;
static void (*infer)(void);
static int64_t next_frame_ns;
static struct {
    int64_t *times_ns;
    size_t count, room;
} taken;

int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND_NS + time.tv_nsec;
}

int64_t lesser(int64_t left, int64_t right) {
    return left < right ? left : right;
}

static void wait_for_frame(void) {
    int64_t now = now_ns(), wait = next_frame_ns - now;
    if (wait > 0)
        nanosleep(&(struct timespec){(long)(wait / SECOND_NS), (long)(wait % SECOND_NS)}, NULL);
    // A late inference starts at once, and none is made up for in a burst afterwards.
    next_frame_ns = (wait > 0 ? next_frame_ns : now) + job->interval_ns;
}

// Time at least one inference, go on up to a count or a time, and return how many there were.
static int64_t take(int64_t most, int64_t until) {
    for (int64_t count = 1;; count++) {
        if (taken.count == taken.room) {
            taken.room = 2 * taken.room + 1024;
            taken.times_ns = realloc(taken.times_ns, taken.room * sizeof *taken.times_ns);
            if (!taken.times_ns)
                fail("out_of_memory", "There is no room for the samples.");
        }
        if (job->interval_ns)
            wait_for_frame();
        int64_t start = now_ns();
        infer();
        int64_t end = now_ns();
        taken.times_ns[taken.count++] = end - start;
        if (end >= until || count >= most)
            return count;
    }
}

static int compare_times(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static double median_taken_ns(void) {
    qsort(taken.times_ns, taken.count, sizeof *taken.times_ns, compare_times);
    return (double)(taken.times_ns[(taken.count - 1) / 2] + taken.times_ns[taken.count / 2]) / 2;
}

typedef struct {
    int64_t runs;
    const char *state;
} Warmup;

static Warmup repeat(int64_t runs) {
    for (int64_t count = 0; count < runs; taken.count = 0) {
        if (count)
            send_line("alive");
        count += take(runs - count, now_ns() + REPORT_EVERY_NS);
    }
    return (Warmup){runs, "fixed"};
}

// Run until the medians of two successive windows agree.
static Warmup settle(void) {
    Warmup warmup = {0, "short"};
    int64_t start = now_ns(), deadline = start + job->warmup_max_ns;
    double median = -1;
    for (bool settled = false; !settled && now_ns() < deadline; taken.count = 0) {
        warmup.runs += take(NO_LIMIT, now_ns() + WINDOW_NS);
        while (taken.count < FEWEST_RUNS && now_ns() < deadline)
            warmup.runs += take(1, 0);
        double previous = median;
        median = median_taken_ns();
        if (previous >= 0 && now_ns() - start >= job->warmup_min_ns) {
            double allowed = job->warmup_tolerance * previous;
            settled = previous - allowed <= median && median <= previous + allowed;
            warmup.state = settled ? "settled" : "unsettled";
        }
    }
    if (median >= 0 && median < LEAD_IN_NS) // sorting the window has cooled the caches
        warmup.runs += take(NO_LIMIT, now_ns() + LEAD_IN_NS);
    taken.count = 0;
    return warmup;
}

static Warmup warm_up(void) {
    return job->warmup_runs == UNSET ? settle() : repeat(job->warmup_runs);
}

// Return how many more inferences are needed. Before the minimum time, any number is.
static int64_t runs_left(int64_t count, int64_t elapsed_ns) {
    if (job->runs != UNSET)
        return job->runs - count;
    if (elapsed_ns < job->min_ns)
        return NO_LIMIT;
    return (elapsed_ns < job->max_ns ? job->min_runs : FEWEST_RUNS) - count;
}

void time_first(const Job *the_job, void (*the_inference)(void)) {
    job = the_job;
    infer = the_inference;
    take(1, 0);
    send_figures("first", taken.times_ns, 1, ' ');
    taken.count = 0;
}

// A line to the host wakes adbd and cools the caches, which slows the next few inferences. So the
// warm-up's line waits for the first samples, and those go out in large batches.
void time_rest(void) {
    Warmup warmup = warm_up();
    int64_t start = now_ns(), due = start + REPORT_EVERY_NS, count = 0;
    while (true) {
        int64_t now = now_ns(), most = runs_left(count, now - start);
        int64_t until = most == NO_LIMIT ? lesser(due, start + job->min_ns) : due;
        if (taken.count && (most <= 0 || now >= due)) {
            if ((int64_t)taken.count == count)
                send_line("warmup %lld %s", (long long)warmup.runs, warmup.state);
            send_figures("samples", taken.times_ns, taken.count, ' ');
            taken.count = 0;
            due = now_ns() + REPORT_EVERY_NS;
        } else if (most <= 0) {
            return;
        } else {
            count += take(most, until);
        }
    }
}

void time_in_turns(void) {
    Warmup warmup = warm_up();
    send_line("warmup %lld %s", (long long)warmup.runs, warmup.state);
    int64_t start = 0, count = 0;
    for (bool has_enough = false; wait_for_turn(job, has_enough); taken.count = 0) {
        start = start ? start : now_ns();
        take(NO_LIMIT, now_ns() + job->turn_lead_in_ns); // refills the caches
        taken.count = 0;
        if (job->runs == UNSET)
            count += take(NO_LIMIT, now_ns() + job->turn_ns);
        else
            count += take(lesser(job->turn_runs, job->runs - count), NO_LIMIT);
        has_enough = runs_left(count, now_ns() - start) <= 0;
        send_figures("turn", taken.times_ns, taken.count, ' ');
    }
}
