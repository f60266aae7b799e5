from .notation import parts

DOCKERFILE = """# syntax=x
ARG TAG=1
FROM base:${TAG} AS one
ARG GIVEN
ENV A=b C="d $A ${E:-f} ${A#b} ${BASE%%e*}" \\
  # a comment
  G='h'
ENV OLD style
WORKDIR /a/../$A
USER me:us
COPY --chown=1:2 --chmod=644 a* ./b/
COPY ["x y", "/z"]
SHELL ["/bin/sh", "-c"]
RUN echo $A
LABEL a=b
EXPOSE 80
ENTRYPOINT ["env"]
CMD true
"""
WORDS = [
    *(f"\n{line.split()[0]} " for line in DOCKERFILE.splitlines()),
    *("${", ":-", ":+", ":?", "##", "%%", "<<", "--from=", "# escape=`\n", "\\\n", "**/", "[^a-z]"),
    *("\n!", "sha256:", ":latest", "localhost/", "[::1]:5000/", "GiB", "ms", "4294967296", "1e9"),
]


def seeds():
    yield "good dockerfile", "d" + DOCKERFILE
    yield "good escape", "d\xef\xbb\xbf# escape=`\r\nFROM a\r\nRUN a `\r\n b\r\n"
    yield "bad stages", "dFROM a\nFROM b\n"
    yield (
        "good ignore",
        parts("i# no\n**/*.o\nbuild\n!build/k?ep\n[a-c]\\*", "build/keep/x", "a*/b"),
    )
    for number, text in enumerate(("a", "example.com:5000/a/b_c:1", "a:1@sha256:" + "0" * 64)):
        yield f"good reference {number}", "r" + text
    yield "bad reference", "rsha256:" + "0" * 12
    for text in ("1", "1.5 GB", "250ms", "0.5"):
        yield f"good quantity {text}", "u" + text
    yield "bad quantity", "u99999999999999999999T"
    yield "bad text", 'e\x1b[2J"\xc2\x9b\xed\xa0\x80\xf0\x9f\x94\x91\xf0'
