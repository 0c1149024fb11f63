import json, os
T = json.loads(os.environ.get("T", "{}"))
def t(name, default):
    return T.get(name, default)
