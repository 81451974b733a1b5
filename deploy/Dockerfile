# From the top of the repository: docker build -f deploy/Dockerfile -t rejoinder .
FROM python:3.13-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/rejoinder \
    && /opt/rejoinder/bin/pip install --no-cache-dir --constraint constraints.txt ".[mcp,otel]"

FROM python:3.13-slim
RUN useradd --system --uid 10001 --user-group --no-create-home rejoinder
COPY --from=build /opt/rejoinder /opt/rejoinder
COPY deploy/entrypoint.sh /opt/entrypoint.sh
ENV PATH=/opt/rejoinder/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    REJOINDER_HOST=0.0.0.0 \
    REJOINDER_PORT=8000
WORKDIR /app
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import os, urllib.request as r; r.urlopen('http://127.0.0.1:%s/readyz' % os.environ['REJOINDER_PORT'])"]
ENTRYPOINT ["sh", "/opt/entrypoint.sh"]
CMD ["serve", "rejoinder.examples.demo"]
