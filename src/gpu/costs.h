/* The coefficients of the cost models, for one kind of chip. All are positive doubles, which `python -m
 * bench.fit` fits to measured times. They count clocks, and rates count bytes a clock, unless they say
 * otherwise. */
#pragma once

/* The passes round a product. */
typedef struct tw_detour_costs {
    double copy_us, copy_price;     /* to launch the copies, and their time over that of their bytes */
    double narrow_price;            /* added to that for loads of one element, and less for wider ones */
    double sum_us, part_us;         /* to launch the sum that ends a split, and for each part in it */
    double sum_price, sideways_sum; /* as copy_price; and the price of its stores, if it must turn them */
    double interleave_us, interleave_price; /* as for the copies */
} tw_detour_costs;

/* One pipeline stage of Hopper's routines. */
typedef struct tw_stage_costs {
    double box, line;             /* TMA's time to issue a box, and each line of it */
    double pixel, gradient_pixel; /* for a line of an image, forward and in a weight gradient */
    double last_line, past_line;  /* more for a line in which k ends; for one past the edge */
    double straddled_line;        /* and for one that lies in two of L2's */
    double off_line, off_sector;  /* L2's work for a line that straddles two of its own, or also sectors */
    double narrow_line;           /* the bytes that L2 adds to every line */
    double of_two, of_four;       /* the share of L2's work that is left with multicast */
    /* The requests that merge with a block's: of the next block; of SMs near it, without and with clusters.
     */
    double adjacent, neighbours, peer_neighbours;
    double packing; /* clusters load L2's paths so much more than their number, with all SMs idle */
    double l2_rate, receiving_rate, shared_write_rate, shared_price;
    double l2_power,
        operand_power; /* the share of L2's time, and of shared memory's, that even hidden costs power */
    double latency, spare_stages, least; /* loads are ahead by the stages not held, and these */
    double multicast_a, multicast_b, multicast_taps, multicast_pixels, multicast_four; /* waiting for peers */
    double tall, tall_alone,
        short_alone;                    /* the math's time over that of two warpgroups with one wgmma each */
    double promoting, gathering, alone; /* the math's time is so much longer; and more for a lone warpgroup */
    double dequantizing;                /* the waits in a stage of records, unless other blocks fill them */
    double whole_record, light_record, short_record, exposed_math; /* for a wgmma, and what is not hidden */
    double expanding; /* that is so much longer for a gradient, whose records go through shared memory */
} tw_stage_costs;

typedef struct tw_skinny_costs {
    double store, sideways_store, large_input, from_peers, partial_sum; /* for an element */
    double finish, exposed_finish; /* for a block; the share of that which a second block does not hide */
    double wide_cluster, crowding; /* the product's time grows: past two peers; if blocks double up */
    double launch_us, exposed_us, shared_launch_us, peer_us, shared_peer_us;
} tw_skinny_costs;

/* A whole kernel of Hopper's. */
typedef struct tw_hopper_costs {
    tw_stage_costs stage;
    double clock_share, bandwidth_share; /* of the chip's peaks */
    double idle_boost;                   /* the clock is so much faster with all SMs idle */
    double idle_slack, ring_slack, lone_ring_slack,
        shared_ring_slack; /* memory's losses to idle SMs, and to a short ring: in many waves, in one, or
                              beside another */
    double filling, shared_filling; /* the share of a ring's first loads that is waited for */
    double store_price, off_line_store,
        off_sector_store; /* what a stored byte costs more than a loaded one */
    double partial_sum_bytes;
    double
        rereading; /* the share of an operand that comes from memory again, for each time that L2 is full */
    struct {
        /* For 128 elements: each byte, each subtile, each store by a thread, and each instruction. */
        double byte, subtile, plain_store, sideways_store, column_store;
        double spread_store, nested_store; /* for phases: over the time of their bytes; more for a store */
        double instruction;
        double row_input, matrix_input, other_input; /* and each input */
        double setup, input_latency, store_rate;
        double lone_epilogue,
            turn; /* with ping-pong: an epilogue's time over that of two warpgroups; passing */
        double walk, ping_pong_walk, launch_us, exposed_us, peer_us;
    } specialized;
    tw_skinny_costs skinny, skinny_records;
    /* With records, blocks on one SM fill one another's waits. */
    struct {
        double crowding,
            odd_crowding; /* the share of a block by which they double up; in clusters of 3 or 5 */
        double filling;   /* as above, for each of their rings */
        /* Memory's losses: with no room for the next kernel; to a short last turn; with no prefetch. */
        double tight_slack, tail_slack, parted_slack;
    } together;
} tw_hopper_costs;

typedef struct tw_tiled_costs {
    double mma_read_rate, fma_a_read_rate, fma_b_read_rate, l2_rate;
    double off_sector; /* L2's work for loads of 16 bytes that straddle sectors, over that for others */
    double line, tag;  /* for each cache line that a stage touches: in L2, and in L1 */
    double hot_bytes;  /* L2 is half as fast at a step of an operand that has only so many */
    double mma_price, fma_price, spilling;  /* the math's time over its floor; more near the register limit */
    double load, splitting, checking;       /* a warp's instructions: for a load, an axis of k, and a pixel */
    double decoding, converting;            /* and for an element */
    double scattering;                      /* elements that are stored one by one in a clock */
    double few_warps, plain_alone, barrier; /* waits that other warps or blocks would hide */
    double latency, starting, ending, storing, store_issue;
    double strip, large_input, instruction; /* in an epilogue: each strip; each vector; for 128 elements */
    double last_wave;
    double bandwidth_share;
    double exposed_us;           /* more to launch, if the blocks leave no room for the next kernel's */
    double short_run, launch_us; /* memory adds `short_run` bytes to each run */
} tw_tiled_costs;

typedef struct tw_few_rows_costs {
    /* A thread's instructions. */
    double converting, decoding, looking_up; /* for an element of B: plain, an integer code, another code */
    double high_bits;                        /* more for a code in two parts */
    double load, line, realigning;           /* for a vector, each line its warp touches, and if unaligned */
    double scale, stepped_scale;             /* for each of its scales */
    double a_load, staging;                  /* for a vector of A, and each element of it */
    double reading, lone_reading;            /* for a staged element; if no neighbour reads it too */
    double step, starting, summing, storing; /* for a step, a block, each of its sums, and an output */

    double fma_price, few_warps, prefetched_few_warps; /* as in tiled, and the last with two stages */
    double latency, prefetched_latency, ending;        /* a block's waits in a step, and at its end */
    double exposed;                                    /* the share of its work that adds to them */
    double bandwidth_share, short_run, idle_slack;     /* memory adds `short_run` bytes to each run */
    double launch_us;
} tw_few_rows_costs;

/* These count one thread's instructions, but for those named after lines (of L1 or shared memory), latencies
 * and prices. */
typedef struct tw_direct_costs {
    double converting;     /* an element to a sum */
    double few_threads;    /* so many issue at half the rate */
    double lone_share;     /* of a block's own work, which it cannot overlap with its waits */
    double wave;           /* clocks to start one */
    double not_overlapped; /* the share of the lesser of computing and moving that shows */
    double launch_us;
    struct {
        double copy, load;                /* a vector, past the registers and through them */
        double staged_line, staged_row;   /* lines for each staged; more for a row, with channels first */
        double memory_price, piece_bytes; /* over the time of the tensors' bytes; more for each piece */
        double overlap, off_line;         /* more each time a pixel is read; if blocks share half lines */
    } patch;
    struct {
        double product, read, read_line, weight;
        double mma, mma_weight, weight_line;
        double starting, finishing, stored_row, latency;
    } forward;
    struct {
        double product, read, read_line;
        double turn, pair, mma, matrix_line; /* 16 pixels; each pair of taps; each 8 outputs of that */
        double step, starting, team_sum, finishing, latency, staged_latency;
    } gradient;
    struct {
        double product, row, load, weight, store, read_line, stored_line;
        double step, starting, team_sum, latency, load_latency;
        double memory_price;
        double rereading, partial_store; /* more for each block that shares a plane; each store of a run */
    } strip;
} tw_direct_costs;

typedef struct tw_costs {
    tw_detour_costs detour;
    tw_hopper_costs hopper;
    tw_tiled_costs tiled;
    tw_few_rows_costs few_rows;
    tw_direct_costs direct;
} tw_costs;

/* The only chip that has been measured. The others use these with their own rates. */
extern const tw_costs tw_h100_costs;
