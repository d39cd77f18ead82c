"""A session as tools see it, and an editor's buffers."""

from mdagent.ports.errors import ToolError


class Context:
    """Records what tools ask for. It refuses the kinds in `refuses`, and runs `meanwhile` while "the user" decides."""

    read_only = offline = False

    def __init__(self):
        self.needs, self.paths, self.diffs, self.splices, self.shown = [], [], [], [], []
        self.begun = 0
        self.refuses = set()
        self.meanwhile = lambda: None

    async def begin(self, *needs, paths=(), diffs=()):
        self.begun += 1
        self.needs += needs
        self.paths, self.diffs = list(paths), list(diffs)
        if any(need.kind in self.refuses for need in needs):
            raise ToolError("The user said no.")
        self.meanwhile()

    def progress(self, text):
        pass

    def seen(self, path):
        return [one for one in self.shown if one.path == path]


class Session(Context):
    """`await session.read_file(path="a")` runs that tool, and gives the text that the model would get."""

    def __init__(self, tools):
        super().__init__()
        self.tools = tools

    def __getattr__(self, name):
        async def call(**arguments):
            self.output = await self.tools[name].run(arguments, self)
            self.shown += self.output.seen
            self.splices += self.output.splices
            self.output.text.encode()
            return self.output.text

        if name not in self.tools:
            raise AttributeError(name)
        return call


class Editor:
    """Holds text without a BOM or carriage returns, as editors do, and never saves or reloads it unasked."""

    can_read = can_write = True

    def __init__(self):
        self.open = {}
        self.written = []
        self.refuses = False

    async def read(self, path):
        if self.refuses:
            raise OSError("not now")
        if path not in self.open:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                self.open[path] = file.read()
        return self.open[path]

    async def write(self, path, text):
        if self.refuses:
            raise OSError("not now")
        self.written.append(text)
        self.open[path] = text.replace("\r\n", "\n")
