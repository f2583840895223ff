/* Graphs: captured work, which each launch copies into a queue. */
#ifndef TRELLIS_TESTS_GPUSIM_DRIVER_GRAPH_H
#define TRELLIS_TESTS_GPUSIM_DRIVER_GRAPH_H

#include "tests/gpusim/bridge.h"
#include "tests/gpusim/driver/call.h"

enum { NO_NODE = -1 };

struct graph_node {
    const struct work_type *type; /* NULL for a mere mark */
    void *payload;
    size_t bytes;
    int32_t after[2]; /* earlier nodes, or NO_NODE */
};

/* It does not change once captured, so its executables share it. */
struct graph {
    struct graph_node *nodes;
    int32_t n_nodes, n_holders;
};

struct graph *graph_open(void);
void graph_release(struct graph *graph);

/* Copies the payload, and returns the node's index. */
int32_t graph_add(struct graph *graph, const struct work_type *type, const void *payload,
                  size_t bytes, int32_t after, int32_t also_after);

/* Whether all of the graph's work is, or leads to, this node. */
bool graph_ends_at(const struct graph *graph, int32_t node);

/* A handle that holds the graph. */
CUgraph graph_publish(struct graph *graph, struct context *context);

#endif
