/* When a read of the flash ends. The flash reads one line at a time, for code and data alike. */
#ifndef FLASH_H
#define FLASH_H

#include "machine.h"

static struct way *set_of(const cache *c, uint32_t line) {
    return c->entries + (line >> c->shift & (c->sets - 1)) * c->ways;
}

static struct way *way_of(const cache *c, uint32_t line) {
    if (c->last->tag == (line >> c->shift) + 1)
        return c->last;
    struct way *first = set_of(c, line);
    for (struct way *way = first; way < first + c->ways; way++)
        if (way->tag == (line >> c->shift) + 1)
            return way;
    return 0;
}

static uint32_t part_of(const cache *c, uint32_t line) {
    return 1u << (line & ((1u << c->shift) - 1));
}

static bool holds_line(const cache *c, uint32_t line) {
    const struct way *way = c->is_on ? way_of(c, line) : 0;
    return way && way->filled & part_of(c, line);
}

/* Returns whether a cache has a line. If not, it gets it, in place of the least recently used. */
static bool look_up(cache *c, uint32_t line) {
    if (!c->is_on)
        return false;
    struct way *way = way_of(c, line);
    if (!way) {
        struct way *first = way = set_of(c, line);
        for (struct way *other = first; other < first + c->ways; other++)
            way = other->used < way->used ? other : way;
        *way = (struct way){.tag = (line >> c->shift) + 1};
    }
    const bool is_hit = way->filled & part_of(c, line);
    way->filled |= part_of(c, line);
    way->used = ++c->uses;
    c->last = way;
    return is_hit;
}

static uint64_t read_line(machine *m, uint32_t line, uint64_t asked) {
    flash *f = &m->flash;
    const bool is_next = line == f->last_read + 1;
    const uint64_t ready = later(asked, f->free_at) +
                           (is_next ? m->setup.sequential_wait_states : m->setup.wait_states);
    f->last_read = line;
    f->free_at = ready + 1;
    return ready;
}

/* A read of data goes ahead of a prefetch of code that has not begun. */
static uint64_t read_missed(machine *m, const flash_port *port, uint32_t line, uint64_t asked) {
    flash *f = &m->flash;
    flash_port *code = &f->code;
    const uint64_t begins = excess(code->prefetch_ready, m->setup.sequential_wait_states);
    const bool is_queued = f->last_read == code->prefetched_line && code->line != f->last_read;
    if (port == code || m->setup.is_unified || !is_queued || begins < asked)
        return read_line(m, line, asked);
    f->free_at = begins;
    const uint64_t ready = read_line(m, line, asked);
    code->prefetch_ready = read_line(m, code->prefetched_line, asked);
    return ready;
}

/* Returns when the data comes, which is `asked` if there is no wait. */
static inline uint64_t read_flash(machine *m, flash_port *port, uint32_t address, uint64_t asked) {
    const uint32_t line = address >> m->flash.line_shift;
    if (line != port->line) {
        port->line = line;
        const bool is_prefetched = line == port->prefetched_line;
        /* ST's code caches take only the lines that the core had to wait for. */
        const bool is_in_time = is_prefetched && port->prefetch_ready <= asked &&
                                !m->setup.is_unified && !holds_line(port->cache, line);
        port->ready = is_in_time || look_up(port->cache, line) ? asked
                      : is_prefetched                          ? port->prefetch_ready
                                                               : read_missed(m, port, line, asked);
        if (port->prefetches && port->prefetched_line != line + 1 &&
            !holds_line(port->cache, line + 1)) {
            port->prefetched_line = line + 1;
            port->prefetch_ready = read_line(m, line + 1, asked);
        }
    }
    return later(asked, port->ready);
}

static inline void wait_for_flash(machine *m, uint64_t ready, uint64_t now) {
    m->counts.flash_wait_cycles += later(ready, now) - now;
    m->counts.cycles += later(ready, now) - now;
}

#endif
