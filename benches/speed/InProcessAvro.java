import io.apicurio.registry.utils.converter.avro.AvroData;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.BinaryEncoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.storage.Converter;

/** Avro for a source and a sink that share one Kafka Connect worker, so that a list can stand in for the registry. */
public final class InProcessAvro implements Converter {
    private record Codec(
            org.apache.avro.Schema schema, GenericDatumWriter<Object> writer, GenericDatumReader<Object> reader) {}

    private static final int PREFIX_BYTES = 5;
    private static final List<Codec> CODECS = new CopyOnWriteArrayList<>();

    private final AvroData mapping = new AvroData(100);
    private final Map<Schema, byte[]> prefixes = new IdentityHashMap<>();
    private final ByteArrayOutputStream buffer = new ByteArrayOutputStream();
    private final BinaryEncoder encoder = EncoderFactory.get().binaryEncoder(buffer, null);
    private BinaryDecoder decoder;

    @Override
    public void configure(Map<String, ?> settings, boolean isKey) {}

    private byte[] register(Schema schema) {
        var avro = mapping.fromConnectSchema(schema);
        var codec = new Codec(avro, new GenericDatumWriter<>(avro), new GenericDatumReader<>(avro));
        CODECS.add(codec);
        return ByteBuffer.allocate(PREFIX_BYTES).putInt(1, CODECS.indexOf(codec)).array();
    }

    private static Codec named(byte[] prefixed) {
        return CODECS.get(ByteBuffer.wrap(prefixed).getInt(1));
    }

    @Override
    public byte[] fromConnectData(String topic, Schema schema, Object row) {
        if (row == null) {
            return null;
        }
        byte[] prefix = prefixes.computeIfAbsent(schema, this::register);
        buffer.reset();
        buffer.writeBytes(prefix);
        try {
            named(prefix).writer().write(mapping.fromConnectData(schema, row), encoder);
            encoder.flush();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return buffer.toByteArray();
    }

    @Override
    public SchemaAndValue toConnectData(String topic, byte[] record) {
        if (record == null) {
            return SchemaAndValue.NULL;
        }
        Codec codec = named(record);
        decoder = DecoderFactory.get().binaryDecoder(record, PREFIX_BYTES, record.length - PREFIX_BYTES, decoder);
        try {
            return mapping.toConnectData(codec.schema(), codec.reader().read(null, decoder));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
