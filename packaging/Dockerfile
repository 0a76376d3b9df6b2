# From the top of the repository: docker build --file packaging/Dockerfile --tag trivium .
FROM golang:1.26 AS build
WORKDIR /source
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags -s -o /trivium ./cmd/trivium && mkdir -p /empty/data /empty/tmp

FROM scratch
# An OIDC issuer's certificate is checked against these.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /trivium /usr/bin/trivium
COPY --from=build --chown=65532:65532 /empty /
ENV PATH=/usr/bin
USER 65532:65532
# The data directory is ./data for every command.
WORKDIR /
VOLUME /data
EXPOSE 61616 8161
ENTRYPOINT ["trivium"]
CMD ["run", "--listen", "tcp://0.0.0.0:61616", "--admin", "0.0.0.0:8161"]
