# From the top of the checkout: docker build -f deploy/Dockerfile -t oprof .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN GOARCH=$TARGETARCH make build && mkdir -p /empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chmod=1777 /empty /tmp
COPY --from=build /src/bin/ /usr/bin/
VOLUME /var/lib/oprof
ENTRYPOINT ["/usr/bin/oprofd"]
