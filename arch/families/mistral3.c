/* Mistral 3: a vision tower around a text model of Mistral's or Ministral 3's kind. */
#include "arch/family.h"

const struct family family_mistral3 = {
    .model_types = {"mistral3"},
    .renamed = {"language_model.", ""},
    .other_modules = {"model.vision_tower.", "model.multi_modal_projector."},
    .wrapped_types = {"mistral", "ministral3"},
};
