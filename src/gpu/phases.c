#include "gpu/phases.h"

enum { MOST_TAPS = 32 };

static int64_t phases_along(const tw_job *job, int axis) { return job->problem->window[axis].gaps + 1; }

int tw_phase_lead(const tw_job *job, int axis) {
    const int64_t phases = phases_along(job, axis);
    return (int)(((job->problem->window[axis].start - 1) % phases + phases) % phases);
}

static uint32_t taps_of(const tw_job *job, int phase) {
    uint32_t taps = 0;
    for (int tap = 0; tap < job->k / job->k_axes[0]; tap++) {
        bool reaches = true;
        int64_t taps_left = tap, phases_left = phase;
        for (int i = 0; i < TW_WINDOW_AXES; i++) {
            const tw_window *spread = &job->problem->window[i];
            const int64_t phases = phases_along(job, i), digit = taps_left % job->k_axes[i + 1];
            reaches &= (spread->start + phases_left % phases + digit * spread->k_step) % phases == 0;
            taps_left /= job->k_axes[i + 1], phases_left /= phases;
        }
        taps |= (uint32_t)reaches << tap;
    }
    return taps;
}

/* Few channels are better served by folding each phase's taps. */
bool tw_can_fold_phases(const tw_job *job) {
    if (job->problem->batch_invariant || job->k_axes[0] * tw_bytes(job->views[TW_A].type) < 32 ||
        job->k / job->k_axes[0] > MOST_TAPS)
        return false;
    int64_t phases = 1;
    for (int i = 0; i < TW_WINDOW_AXES; i++) {
        phases *= phases_along(job, i);
        if (job->m_axes[i + 1] % phases_along(job, i) || phases > TW_MOST_FOLDED_PHASES) return false;
    }

    return true;
}

void tw_fold_phases(tw_job *job) {
    const uint64_t slots = 1u << TW_OUT | 1u << TW_OUT2 | tw_input_slots(job);
    for (int i = 0; i < job->window_rank; i++) {
        const int64_t phases = job->batch_axes[i] = phases_along(job, i);
        job->m_axes[i + 1] /= phases, job->m /= phases, job->batches *= phases;
        job->window[i].start = (job->window[i].start - 1 - tw_phase_lead(job, i)) / phases + 1;
        job->window[i].gaps = 0;
        for (int slot = TW_OUT; slots >> slot; slot++) {
            if (!(slots >> slot & 1)) continue;
            int64_t *stride = &job->views[slot].row[i + 1];
            job->views[slot].batch[i] = phases > 1 ? *stride : 0;
            *stride *= job->m_axes[i + 1] > 1 ? phases : 0;
        }
    }
    job->phases = (int)job->batches;
    for (int phase = 0; phase < job->phases; phase++) job->phase_taps[phase] = taps_of(job, phase);
}
