#include "dit/source/byte_layout.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/tile.h"

/* An order is a nesting of these axes. The five inside a tile's group have four steps each:
 *   row = 16 TILE + 4 ROW4 + ROW1        column = 64 GROUP + 16 COL16 + 4 COL4 + COL1 */
enum axis { END, TILE, GROUP, ROW4, ROW1, COL16, COL4, COL1, N_AXES };

enum { GROUP_WORDS = TILE_ROWS * GROUP_COLUMNS / WORD_BYTES };

struct order {
    const char *name;
    enum axis axes[N_AXES]; /* outermost first */
};

static const struct order data_orders[N_DATA_ORDERS] = {
    {"A", {TILE, ROW4, ROW1, GROUP, COL16, COL4, COL1}},
    {"B", {TILE, GROUP, ROW4, ROW1, COL16, COL4, COL1}},
    {"C", {GROUP, TILE, ROW4, ROW1, COL16, COL4, COL1}},
    {"D", {TILE, GROUP, COL16, COL4, COL1, ROW4, ROW1}},
    {"E", {GROUP, TILE, COL16, COL4, COL1, ROW4, ROW1}},
    {"F", {TILE, GROUP, COL16, COL4, ROW4, ROW1, COL1}},
    {"G", {GROUP, TILE, COL16, COL4, ROW4, ROW1, COL1}},
    {"H", {GROUP, COL16, COL4, COL1, TILE, ROW4, ROW1}},
    {"I", {GROUP, COL16, COL4, TILE, ROW4, ROW1, COL1}},
    {"J", {TILE, GROUP, COL16, ROW4, ROW1, COL4, COL1}},
    {"K", {TILE, GROUP, COL16, COL4, ROW4, COL1, ROW1}},
};

static const struct order scale_orders[N_SCALE_ORDERS] = {
    {"S1", {TILE, ROW4, ROW1, GROUP}},
    {"S2", {TILE, GROUP, ROW4, ROW1}},
    {"S3", {GROUP, TILE, ROW4, ROW1}},
};

const char *data_order_name(int32_t order)
{
    return data_orders[order].name;
}

const char *scale_order_name(int32_t order)
{
    return scale_orders[order].name;
}

struct layout_name byte_layout_name(struct byte_layout layout)
{
    struct layout_name name;
    snprintf(name.text, sizeof name.text, "%s-%s-%s", data_order_name(layout.data_order),
             scale_order_name(layout.scale_order), layout.is_offset ? "offset" : "signed");
    return name;
}

bool byte_layout_parse(struct byte_layout *layout, const char *name, struct error *err)
{
    for (int32_t i = 0; i < N_DATA_ORDERS * N_SCALE_ORDERS * 2; i++) {
        struct byte_layout candidate = {i / 2 / N_SCALE_ORDERS, i / 2 % N_SCALE_ORDERS, i % 2};
        if (strcasecmp(name, byte_layout_name(candidate).text) == 0) {
            *layout = candidate;
            return true;
        }
    }
    return error_input(err,
                       "--layout is \"%s\", but must be auto or a name such as B-S2-signed: a data "
                       "order from %s to %s, a scale order from %s to %s, and signed or offset",
                       name, data_order_name(0), data_order_name(N_DATA_ORDERS - 1),
                       scale_order_name(0), scale_order_name(N_SCALE_ORDERS - 1));
}

/* The distance along each axis, and the size of the whole, counted in values. */
struct strides {
    int64_t of[N_AXES], total;
};

static struct strides strides_of(const struct order *order, int32_t n_tiles, int32_t n_columns)
{
    struct strides strides = {.total = 1};
    for (int32_t i = N_AXES - 1; i >= 0; i--) {
        enum axis axis = order->axes[i];
        if (axis == END)
            continue;
        strides.of[axis] = strides.total;
        strides.total *= axis == TILE ? n_tiles : axis == GROUP ? tile_groups(n_columns) : 4;
    }
    return strides;
}

static int64_t row_offset(const struct strides *strides, int32_t row_in_tile)
{
    return row_in_tile / 4 * strides->of[ROW4] + row_in_tile % 4 * strides->of[ROW1];
}

static struct blob_pieces pieces_of(const struct order *order, const struct pack_tensor *matrix,
                                    struct range tiles, int64_t value_bytes)
{
    int32_t n_tiles = pack_tile_count(matrix);
    struct strides strides = strides_of(order, n_tiles, matrix->n_columns);
    int64_t tile_bytes = strides.of[TILE] * value_bytes;
    return (struct blob_pieces){.offset = tiles.begin * tile_bytes,
                                .n_pieces = strides.total / (n_tiles * strides.of[TILE]),
                                .piece_bytes = range_size(tiles) * tile_bytes,
                                .stride_bytes = n_tiles * tile_bytes};
}

struct blob_pieces byte_layout_data(struct byte_layout layout, const struct pack_tensor *matrix,
                                    struct range tiles)
{
    return pieces_of(&data_orders[layout.data_order], matrix, tiles, 1);
}

struct blob_pieces byte_layout_scales(struct byte_layout layout, const struct pack_tensor *matrix,
                                      struct range tiles)
{
    return pieces_of(&scale_orders[layout.scale_order], matrix, tiles, sizeof(uint16_t));
}

/* Copies one group of a tile. `step` is the distance between the bytes of a word. */
static inline void gather_group(uint8_t *restrict out, const uint8_t *restrict in,
                                const int64_t *starts, int64_t step, uint32_t flip)
{
    for (int32_t i = 0; i < GROUP_WORDS; i++) {
        const uint8_t *first = in + starts[i];
        uint32_t word = first[0] | (uint32_t)first[step] << 8 | (uint32_t)first[2 * step] << 16 |
                        (uint32_t)first[3 * step] << 24;
        word ^= flip;
        memcpy(out + i * WORD_BYTES, &word, WORD_BYTES);
    }
}

void byte_layout_decode_data(struct tile_run out, struct byte_layout layout, const uint8_t *stored,
                             int32_t n_tiles)
{
    struct strides s = strides_of(&data_orders[layout.data_order], n_tiles, out.n_columns);
    int64_t starts[GROUP_WORDS];
    for (int32_t i = 0; i < GROUP_WORDS; i++) {
        int32_t word = i / TILE_ROWS;
        starts[i] = word / 4 * s.of[COL16] + word % 4 * s.of[COL4] + row_offset(&s, i % TILE_ROWS);
    }
    uint32_t flip = layout.is_offset ? 0 : 0x80808080U;
    uint8_t *next = out.data;
    for (int32_t tile = 0; tile < n_tiles; tile++)
        for (int32_t group = 0; group < tile_groups(out.n_columns); group++) {
            const uint8_t *in = stored + tile * s.of[TILE] + group * s.of[GROUP];
            /* With a constant step of 1, the compiler loads whole words. */
            if (s.of[COL1] == 1)
                gather_group(next, in, starts, 1, flip);
            else
                gather_group(next, in, starts, s.of[COL1], flip);
            next += GROUP_WORDS * WORD_BYTES;
        }
}

void byte_layout_decode_scales(struct tile_run out, struct byte_layout layout,
                               const uint16_t *stored, int32_t n_tiles)
{
    struct strides s = strides_of(&scale_orders[layout.scale_order], n_tiles, out.n_columns);
    char *next = out.scales;
    for (int32_t tile = 0; tile < n_tiles; tile++)
        for (int32_t group = 0; group < tile_groups(out.n_columns); group++)
            for (int32_t row = 0; row < TILE_ROWS; row++, next += sizeof *stored)
                memcpy(next, &stored[tile * s.of[TILE] + group * s.of[GROUP] + row_offset(&s, row)],
                       sizeof *stored);
}
