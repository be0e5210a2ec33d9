"""Answers a question, and prints the reply as it comes: chat.py MODEL QUESTION"""

import sys

import plimsoll

source, question = sys.argv[1:]
with plimsoll.Model(source, context=1024) as model:
    for piece in model.chat([{"role": "user", "content": question}], max_tokens=64, temperature=0):
        print(piece, end="", flush=True)
