// Call an onnxruntime decoder token by token, as runners/host/decoder.py does.
#pragma once

#include "job.h"

// Load the other files of the job's model, which the engine has loaded, and make the buffers.
void decoder_load(const Job *job);

// Return the tokens that the engine has read from their file. The caller frees them.
int64_t *decoder_given_tokens(void);

// Empty the cache.
void decoder_restart(void);

// Run the encoder, if there is one, for the decoder's inputs that come from it.
void decoder_encode(void);

// Add tokens to the cache in one call, and return the likeliest next one.
int64_t decoder_feed(const int64_t *tokens, int64_t count);

// Return the logits of the last call, and describe them as a row for each token.
const void *decoder_logits(Tensor *logits);

// Remember the cache as it is now, and go back to that.
void decoder_mark(void);
void decoder_rewind(void);
