#!/usr/bin/env python3
"""Checks that libraries for agents get structured output and tool calls from `trellis-dist serve`.

Each has its default settings, apart from the server's address and having its telemetry off. The
checks are of the replies' form, not of their truth. Needs scripts/clients-requirements.txt.

A very small model does not know when to call a tool, or when to stop. For such a model, --force
makes the first step of each loop a call and its second step an answer. It also gives DSPy its JSON
adapter and the name of a model of OpenAI's, without which DSPy sends no schema and no tools.
"""

# The clients' types are not known where the script is linted.
# ruff: noqa: ANN401

import argparse
import asyncio
import json
import os
import shlex
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any, Literal

import servers

OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LANGSMITH_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "no_proxy": servers.HOST,
}
MODEL = "local"
FACT = "Paris is the capital of France. Name the city, and say whether it is a capital."
QUESTION = "What is the weather in Paris?"
City = Literal["Paris", "Rome", "Oslo"]
asked_cities: list[str] = []
options = argparse.Namespace()
agents_loop = asyncio.new_event_loop()  # the SDK keeps its connections between runs


def get_weather(city: City) -> str:
    """Gives the weather in a city.

    Args:
        city: The city's name.
    """
    asked_cities.append(city)
    return f"It is sunny in {city}."


def place_model() -> Any:
    import pydantic

    return pydantic.create_model("Place", city=(City, ...), is_capital=(bool, ...))


def show_place(found: Any) -> str:
    fields = json.loads(found) if isinstance(found, str) else found.model_dump()
    return str(place_model().model_validate(fields, strict=True).model_dump())


def show_loop(answer: object) -> str:
    if not asked_cities or not isinstance(answer, str) or not answer:
        raise ValueError(f"the tool was called for {asked_cities}, and the answer is {answer!r}")
    remark = "forced" if options.force else "the model's choice"
    return f"{remark}: get_weather({asked_cities[0]!r}), then {answer[:50]!r}"


def steering(is_first: bool) -> dict[str, Any]:
    first = {"tool_choice": "required", "parallel_tool_calls": False}
    return {} if not options.force else first if is_first else {"tool_choice": "none"}


def user(text: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": text}]


def langchain_structured(**settings: bool) -> str:
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=MODEL, **settings)
    return show_place(model.with_structured_output(place_model()).invoke(FACT))


def langchain_tools(**settings: bool) -> str:
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    model, weather = ChatOpenAI(model=MODEL, **settings), tool(get_weather)
    messages: list[Any] = user(QUESTION)
    reply = model.bind_tools([weather], strict=options.force or None, **steering(True)).invoke(
        messages
    )
    while reply.tool_calls and len(messages) < 20:
        messages += [reply, *map(weather.invoke, reply.tool_calls)]
        reply, *rest = model.bind_tools([weather], **steering(False)).stream(messages)
        reply = sum(rest, reply)
    return show_loop(reply.text)


def litellm_structured(prefix: str) -> str:
    import litellm

    reply = litellm.completion(prefix + MODEL, user(FACT), response_format=place_model())
    return show_place(reply.choices[0].message.content)


def litellm_tools(prefix: str) -> str:
    import litellm
    import pydantic

    schema = pydantic.TypeAdapter(get_weather).json_schema()
    function = {"name": "get_weather", "description": "Gives the weather.", "parameters": schema}
    ask = partial(
        litellm.completion, prefix + MODEL, tools=[{"type": "function", "function": function}]
    )
    messages = user(QUESTION)
    reply = ask(messages, **steering(True)).choices[0].message
    while reply.tool_calls and len(messages) < 20:
        messages.append(reply.model_dump())
        for call in reply.tool_calls:
            result = get_weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        reply = ask(messages, **steering(False)).choices[0].message
    return show_loop(reply.content)


def instructor_structured() -> str:
    import instructor

    client = instructor.from_provider(f"openai/{MODEL}")
    return show_place(client.create(messages=user(FACT), response_model=place_model()))


def dspy_predict(
    fields: dict[str, Any], make: Callable[[Any], Any], text: str, **forced: Any
) -> Any:
    import dspy

    outputs = {name: (kind, dspy.OutputField()) for name, kind in fields.items()}
    signature = dspy.Signature({"text": (str, dspy.InputField())} | outputs)
    settings = {"lm": dspy.LM(f"openai/{MODEL}")}
    if options.force:
        settings = {"lm": dspy.LM("openai/gpt-4o-mini", **forced), "adapter": dspy.JSONAdapter()}
    with dspy.context(**settings):
        return make(signature)(text=text)


def dspy_structured() -> str:
    import dspy

    found = dspy_predict({"city": City, "is_capital": bool}, dspy.Predict, FACT)
    return show_place(json.dumps(found.toDict()))


def dspy_tools() -> str:
    import dspy

    make = partial(dspy.ReAct, tools=[get_weather], **({"max_iters": 1} if options.force else {}))
    choice = {"type": "function", "function": {"name": "get_weather"}}
    found = dspy_predict({"answer": Literal["sunny", "rainy"]}, make, QUESTION, tool_choice=choice)
    return show_loop(found.answer)


def inspect_run(provider: str, solver: Any, text: str, **settings: Any) -> str:
    import inspect_ai

    task = inspect_ai.Task([inspect_ai.dataset.Sample(text)], solver=solver, message_limit=20)
    [log] = inspect_ai.eval(task, f"{provider}/{MODEL}", display="none", **settings)
    if log.status != "success":
        raise ValueError(log.error.message)
    return str(log.samples[0].output.completion)


def inspect_structured(provider: str) -> str:
    from inspect_ai import model, solver, util

    schema = model.ResponseSchema(name="place", json_schema=util.json_schema(place_model()))
    return show_place(inspect_run(provider, solver.generate(), FACT, response_schema=schema))


def inspect_tools(provider: str) -> str:
    from inspect_ai import solver, tool

    async def execute(city: City) -> str:
        return get_weather(city)

    weather = tool.ToolDef(execute, "get_weather", "Gives the weather.", {"city": "Its name."})
    steps = [solver.use_tools(weather), solver.generate()]
    if options.force:
        steps[:1] = [
            solver.use_tools(weather, tool_choice=tool.ToolFunction("get_weather")),
            solver.generate(tool_calls="single"),
            solver.use_tools(weather, tool_choice="none"),
        ]
    return show_loop(inspect_run(provider, steps, QUESTION))


def agents_structured() -> str:
    import agents

    agent = agents.Agent("reader", model=MODEL, output_type=place_model())
    return show_place(agents_loop.run_until_complete(agents.Runner.run(agent, FACT)).final_output)


def agents_tools() -> str:
    import agents

    async def run(items: Any, is_first: bool) -> Any:
        agent = agents.Agent(
            "forecaster",
            model=MODEL,
            tools=[agents.function_tool(get_weather)],
            model_settings=agents.ModelSettings(**steering(is_first)),
            tool_use_behavior="stop_on_first_tool" if options.force else "run_llm_again",
        )
        result = agents.Runner.run_streamed(agent, items)
        async for _ in result.stream_events():
            pass
        return await run(result.to_input_list(), False) if options.force and is_first else result

    return show_loop(agents_loop.run_until_complete(run(QUESTION, True)).final_output)


# Each row has a package, the way in which it is used, its checks and their arguments.
CHECKS: list[tuple[str, str, list[Callable[..., str]], dict[str, Any]]] = [
    ("langchain-openai", "chat", [langchain_structured, langchain_tools], {}),
    (
        "langchain-openai",
        "responses",
        [langchain_structured, langchain_tools],
        {"use_responses_api": True},
    ),
    ("litellm", "chat", [litellm_structured, litellm_tools], {"prefix": "openai/"}),
    ("litellm", "responses", [litellm_structured, litellm_tools], {"prefix": "openai/responses/"}),
    ("instructor", "openai", [instructor_structured], {}),
    ("dspy", "openai", [dspy_structured, dspy_tools], {}),
    ("inspect-ai", "openai", [inspect_structured, inspect_tools], {"provider": "openai"}),
    (
        "inspect-ai",
        "openai-api",
        [inspect_structured, inspect_tools],
        {"provider": "openai-api/openai"},
    ),
    ("openai-agents", "responses", [agents_structured, agents_tools], {}),
]


def run_checks(packages: list[str]) -> int:
    n_failed = 0
    for package, way, checks, arguments in CHECKS:
        for check in checks if package in packages else []:
            asked_cities.clear()
            title = f"{package} {version(package)} ({way}), {check.__name__.split('_')[1]}"
            try:
                print(f"ok      {title}: {check(**arguments)}", flush=True)
            except Exception:
                n_failed += 1
                print(f"FAILED  {title}:\n{traceback.format_exc(-2)}", flush=True)
    return n_failed


def main() -> None:
    packages = sorted({row[0] for row in CHECKS})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a pack, or a checkpoint's folder or hub name")
    parser.add_argument("--binary", default="build/trellis-dist", help="may follow mpirun -np N")
    parser.add_argument("--flags", default="", help="more flags for serve, in one argument")
    parser.add_argument("--only", nargs="+", choices=packages, default=packages)
    parser.add_argument("--force", action="store_true", help="steer a very small model")
    args = parser.parse_args(namespace=options)

    command = [*shlex.split(args.binary), "serve", args.model, *shlex.split(args.flags)]
    with servers.running(command) as port, tempfile.TemporaryDirectory() as folder:
        url = f"http://{servers.HOST}:{port}/v1"
        os.environ |= OFFLINE | {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url}
        # Empty caches keep an earlier run's replies from passing for this server's.
        folders = ["DSPY_CACHEDIR", "INSPECT_LOG_DIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"]
        os.environ |= {"OPENAI_API_KEY": "unused"} | dict.fromkeys(folders, folder)
        n_failed = run_checks(args.only)
    if n_failed:
        raise SystemExit(f"{n_failed} checks failed")


if __name__ == "__main__":
    main()
