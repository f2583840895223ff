"""A model that says what a request's biases tell it to, with a template for tools and reasoning."""

import json

from support import drafting, toy_llama

TEMPLATE = """\
{%- if tools %}<|system|>{{ tools | tojson }}</s>{% endif %}
{%- for m in messages %}<|{{ m.role }}|>
  {%- if m.reasoning_content %}
    {{- '<think>\\n' + m.reasoning_content + '\\n</think>\\n\\n' }}
  {%- endif %}
  {{- m.content or '' }}
  {%- for call in m.tool_calls or [] %}
    {{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
    {{- call.function.arguments | tojson }}{{ '}\\n</tool_call>' }}
  {%- endfor %}</s>
{%- endfor %}
{%- if add_generation_prompt %}<|assistant|>
  {%- if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}
{%- endif %}"""

# As in real models, some markers are special tokens and some are not.
SPECIAL = ["<tool_call>", "</tool_call>"]
PIECES = [
    *SPECIAL,
    "<think>",
    "</think>",
    "\nLet me",
    " ponder.\n",
    "\n\nI will look.",
    '\n{"name": "weather", "argu',
    'ments": {"city": "Os',
    'ments": {"town": "Os',
    'lo"}}\n',
]
IDS = {piece: 512 + index for index, piece in enumerate(PIECES)} | {"</s>": 1}


def write(folder):
    """All its logits are 0."""
    toy = drafting.write_toy(folder, vocab_size=512 + len(PIECES), eos_token_id=1)
    toy.tensors["lm_head.weight"] *= 0
    toy_llama.write_safetensors(folder / "model.safetensors", toy.tensors, "bfloat16")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    like = tokenizer["added_tokens"][0]
    tokenizer["added_tokens"] += [
        like | {"id": IDS[piece], "content": piece, "special": piece in SPECIAL} for piece in PIECES
    ]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def saying(*pieces):
    """The fields with which it says each piece once, and then stops."""
    biases = {str(IDS[piece]): 1.9 - index / 10 for index, piece in enumerate([*pieces, "</s>"])}
    return {"logit_bias": biases, "presence_penalty": 2, "temperature": 0, "max_tokens": 200}
