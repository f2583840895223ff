#include "text/stop_strings.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static uint32_t match_after(const struct stop_string *s, uint32_t n_matched, char byte)
{
    while (n_matched > 0 && s->text[n_matched] != byte)
        n_matched = s->borders[n_matched];
    return n_matched + (s->text[n_matched] == byte);
}

void stop_set_add(struct stop_set *set, const char *text)
{
    size_t size = strlen(text);
    struct stop_string s = {string_copy(text), size, memory_zeroed(size + 1, sizeof *s.borders)};
    for (size_t i = 1; i < size; i++)
        s.borders[i + 1] = match_after(&s, s.borders[i], text[i]);
    set->strings = memory_resize(set->strings, (size_t)set->n + 1, sizeof s);
    set->strings[set->n++] = s;
}

void stop_set_close(struct stop_set *set)
{
    for (int32_t i = 0; i < set->n; i++) {
        free(set->strings[i].text);
        free(set->strings[i].borders);
    }
    free(set->strings);
    *set = (struct stop_set){0};
}

bool stop_search_advance(struct stop_search *search, struct buffer *text, size_t *n_settled)
{
    const struct stop_set *set = search->set;
    if (!search->n_matched)
        search->n_matched = memory_zeroed((size_t)set->n, sizeof *search->n_matched);
    size_t first_whole = text->size, first_unsure = text->size;
    for (int32_t i = 0; i < set->n; i++) {
        const struct stop_string *s = &set->strings[i];
        size_t end = search->n_read;
        while (end < text->size && search->n_matched[i] < s->size)
            search->n_matched[i] = match_after(s, search->n_matched[i], text->data[end++]);
        size_t begin = end - search->n_matched[i];
        size_t *first = search->n_matched[i] == s->size ? &first_whole : &first_unsure;
        *first = begin < *first ? begin : *first;
    }
    search->n_read = text->size;
    bool is_stopped = first_whole < text->size;
    *n_settled = is_stopped ? first_whole : first_unsure;
    if (is_stopped)
        buffer_truncate(text, first_whole);
    return is_stopped;
}

void stop_search_close(struct stop_search *search)
{
    free(search->n_matched);
    *search = (struct stop_search){0};
}
