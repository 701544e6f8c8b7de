/* The detours through scratch. Each changes a product's job, and makes jobs for the elementwise kernel. */
#pragma once
#include "gpu/job.h"

enum { TW_MOST_PARTIAL_BYTES = 64 << 20, TW_MOST_DECODED_BYTES = 512 << 20 };

/* Makes `product` read an operand as `supply` wants it, from what `copy` writes. Of an image's patches, the
 * image is written, channels last. `*used` is the scratch taken so far; an overflow saturates it. */
void tw_repack(tw_job *product, int slot, const tw_supply *supply, int64_t *used, tw_job *copy);
/* Likewise for the gate, whose copy will lie as its operand's. It comes before that one. */
void tw_repack_gate(tw_job *product, const tw_supply *supply, int64_t *used, tw_job *copy);
/* The elements that one of its loads can bring. */
int tw_copied_vector(const tw_job *job, int slot);
/* The elements in a line of that copy, if the operand's has this many. */
int64_t tw_copied_line(const tw_supply *supply, int64_t elements);
/* About how much scratch it takes. */
double tw_repacked_bytes(const tw_job *job, int slot, const tw_supply *supply);

/* Whether a grouped product's results are added up for each token. */
static inline bool tw_combines(const tw_problem *problem) {
    return problem->groups.combines && problem->m_axes[0] > 1;
}
/* Makes such a `product` store them in scratch, and `sum` add them into the output. */
void tw_combine(tw_job *product, int64_t *used, tw_job *sum);

/* Folding restates a convolution whose runs in memory are too short to load well, and returns how many copies
 * that takes. With a few channels, it copies the image with its padding along x, and any filter, so that a
 * whole row of taps is one aligned run of channels. In a channels-first weight gradient of one tap, it makes
 * each image's pixels one run, where they lie. For windows with gaps, see phases.h. */
bool tw_can_fold(const tw_job *job);
int tw_fold(tw_job *product, int64_t *used, tw_job copies[2]);

/* Makes a `product` of folded phases write each one densely, channels last, and `copy` interleave them into
 * the output. It must have one output, and two spatial axes at most. */
void tw_interleave(tw_job *product, int64_t *used, tw_job *copy);
/* The scratch that it takes. */
double tw_interleaved_bytes(const tw_job *job);

/* In a weight gradient, the channels that each tap lacks to fill whole lines of TMA's. */
int64_t tw_idle_channels(const tw_job *job, const tw_supply *image);

/* Makes a plain copy move its codes as integers, since a conversion would make an e5m2 infinity finite. */
void tw_keep_codes(tw_job *copy);

/* Turns a product's job into the elementwise kernel's, which applies its epilogues to the sum of `parts`
 * views. */
void tw_add_up(tw_job *job, const tw_view *first, int parts);

/* Makes `product` write the sums of `parts` slices of k, as batches that follow its own, and `reduce` add
 * them up and apply the epilogues. The product's last batch axis must be free. */
void tw_split(tw_job *product, int parts, int64_t idle_channels, int64_t *used, tw_job *reduce);
/* The scratch that they take. */
double tw_partial_bytes(const tw_job *job, int parts);
